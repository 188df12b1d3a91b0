"""What runs inside the contenders."""
