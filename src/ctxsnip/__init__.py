"""Cut the noise out of the middle of a long agent conversation, with no summary."""
