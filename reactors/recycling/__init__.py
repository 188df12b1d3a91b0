"""Removes obsolete ShinyProxy instances without cutting anyone off."""
