"""The only code that talks to Docker engines and image registries."""
