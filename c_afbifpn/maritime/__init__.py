"""What holds for ships and the sea, whatever found them."""
