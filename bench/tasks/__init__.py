"""One plan for each suite task: creates a cell's jobs, and builds its row from their outputs."""
