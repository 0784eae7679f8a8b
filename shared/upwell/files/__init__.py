"""Files to messages (`reader`) and messages to files (`writer`)."""
