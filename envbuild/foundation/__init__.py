"""A cell's foundation is its base image, OS packages and SDK. This package pins, builds and inspects foundations."""
