"""The kinds of window, each in its folder. The files beside those serve several kinds."""
