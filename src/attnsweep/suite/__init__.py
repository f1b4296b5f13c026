"""A runner file, validated and expanded into cells, points and a launch order."""
