"""One module for each job family. Back ends are imported in `run`, to keep the driver light."""
