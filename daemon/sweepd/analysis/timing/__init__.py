"""What a machine can measure, and which command is fastest."""
