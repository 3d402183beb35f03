"""All that lies between the passes and a back end."""
