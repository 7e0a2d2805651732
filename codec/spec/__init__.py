"""A model as data: its description, the readers that make one, and where models are found."""
