"""Model families, their pretrained weights and the registry."""
