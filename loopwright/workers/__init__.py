"""What takes jobs off the queue."""
