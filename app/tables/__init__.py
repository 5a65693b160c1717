"""From a table as people save it to a model's arguments."""
