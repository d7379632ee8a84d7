"""How checkpoints and models reach the disk while training goes on."""
