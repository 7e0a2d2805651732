"""What `tonewire bench` measures: the model alone, and streams through a server."""
