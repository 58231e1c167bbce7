"""The few functions that span packages."""
