"""Integer sets, dependences and run-time guards."""
