"""The names that a space wants shown in place of our own."""

from grid.space import Space


def display_name(space: Space, name: str) -> str:
    """`names` may list a whole name, one of its words, or the key of a word `key=value`."""

    def word(text: str) -> str:
        key, equals, value = text.partition("=")
        return space.names.get(text, space.names.get(key, key) + equals + value)

    return space.names.get(name) or " ".join(filter(None, map(word, name.split(" ")))) or name
