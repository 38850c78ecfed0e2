"""The data, reference implementations and assertions that tests share."""
