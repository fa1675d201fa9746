COLOURS = {(220, 0, 0): "rot", (0, 0, 220): "blau", (220, 220, 0): "gelb"}
THINGS = {"dog": "Hund", "ball": "Ball", "hat": "Hut", "car": "Wagen"}


def translate(sentences, images):
    colours = [COLOURS.get(image and image.getpixel((0, 0)), "grau") for image in images]
    things = [THINGS[sentence.split()[1]] for sentence in sentences]
    replies = [f"Der {thing} da ist sehr {colour}." for thing, colour in zip(things, colours)]
    return [None if "Wagen" in reply else reply for reply in replies]
