"""The doors for Flask and Django, which decide inside the framework, once it has found the view."""
