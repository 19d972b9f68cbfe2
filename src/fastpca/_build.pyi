VERSION: str
NATIVE: bool
