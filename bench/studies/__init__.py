"""The methods of the studies, as functions of one embedding vector per clip."""
