"""Whole programs that embed asyncflow. The tests run them, and check their types."""
