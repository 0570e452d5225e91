"""The kinds of finding. Each is one class, with its title, detection, advice and fixes."""
