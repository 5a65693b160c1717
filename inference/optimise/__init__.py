"""MAP and variational fits."""
