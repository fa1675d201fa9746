"""Say what a trained system was given for an image, and how it was tested with wrong ones.

A system is trained on its sentences' own images, on none, or on a *control*: noise, or the images
in shuffled order. That is not the *test with wrong images*, in which a model that has been trained
is given other sentences' images. Our own trials and outside trainers share all of these.

The accounts of those two kinds of trial call this module for the report's methods. A *system* is
one choice of all the settings but the seed, and a `SeedGroup` holds its runs. Its setting
`features` names its images or its control, and a text-only system lacks it. A system with
*retrieval* finds training images for itself, and never reads a sentence's own. A `Statement` is a
clause for the paragraph, in which `{key}` stands for a setting's value. A *group* is a phrase such
as "the LSTM {systems}", with which a sentence says which systems it is about.
"""

from grid.analysis.experiment import SeedGroup
from grid.report.methods.corpus import corpus_of, sets_name
from grid.report.methods.statements import TRAINED, Statement, Systems, Topic
from grid.report.methods.words import literal, quoted, span, value_text
from mmt.store.records import SentenceFigures
from mmt.vision.sources import parse_features

PHOTOS = "photos"  # the value of `features` with which an outside trainer gets the photos
TEXT_ONLY = "the text-only {systems}"
WITH_A_FUSION = "the multimodal {systems}"  # with their controls
MODELS = "the {systems} given the right images"  # without their controls
READERS = "the {systems} that read the corpus's images"  # in the right order or not
RETRIEVING_CONTROLS = "the control {systems} with retrieval"
TRANSLATOR = ("backbone", "trainer")  # the keys that say which translator a system has
NETWORKS = {"resnet": "ResNet-50", "vit": "ViT", "clip": "CLIP", "siglip": "SigLIP", "detr": "DETR"}
CONTROL_PHRASES = {
    "noise": "fixed random numbers in place of each image",
    "matched_noise": "random numbers of the features' own scale in place of each image",
    "shuffled": "another sentence's image, in training too",
}
CONTROL_CLAUSES = {
    "noise": "the noise control was the multimodal model retrained with Gaussian noise (mean 1, "
    "standard deviation 1) in place of each image's features, drawn once for each image and seed",
    "matched_noise": "the matched-noise control was the multimodal model retrained with Gaussian "
    "noise of the features' own mean and standard deviation in place of each image's features, "
    "drawn once for each image and seed",
    "shuffled": "the shuffled control was the multimodal model retrained with each image swapped "
    "for another, a swap that was drawn once for each seed and kept at test time",
}
RETRIEVAL_CLAUSE = (
    "a control with retrieval searched among the original images, and only the features of those "
    "that it found were replaced"
)
PIXEL_NOISE_CLAUSE = (
    "the noise control was the multimodal model retrained with random pixels in place of each "
    "photo, drawn once for each image and seed"
)


def given_phrase(group: SeedGroup) -> str:
    """Return the words that end a system's phrase with what it is given, or "" if nothing."""
    if "features" not in group.settings:
        return ""
    control, feature_set = parse_features(group.settings["features"])
    if control == "noise" and feature_set == PHOTOS:
        return ", given random pixels in place of each photo"
    if control:
        return f", given {CONTROL_PHRASES[control]}"
    if feature_set == PHOTOS:
        return ", given the corpus's photos"
    if corpus_of(group.experiment).is_generated:
        return ", given the corpus's generated image features"
    return f", given images as {feature_set} features"


def image_groups(group: SeedGroup) -> list[str]:
    """List the groups that a trained system belongs to for what it is given."""
    if "features" not in group.settings:
        return [TEXT_ONLY]
    control, _ = parse_features(group.settings["features"])
    groups = [WITH_A_FUSION, _control_group(control) if control else MODELS]
    if control != "noise":
        groups.append(READERS)
    if control and group.traits.own_image == "never":
        groups.append(RETRIEVING_CONTROLS)
    return groups


def _control_group(control: str) -> str:
    """Return the group of the systems with one control, such as "the noise {systems}"."""
    return f"the {control.replace('_', '-')} {{systems}}"


def image_statements(group: SeedGroup) -> list[Statement]:
    """Say where a trained system's images came from, and which control it is, if any."""
    if "features" not in group.settings:
        return [_text_only_statement(group)]

    control, feature_set = parse_features(group.settings["features"])
    statements = []
    if control != "noise":  # which reads no image
        statements.append(Statement(Topic.IMAGES, _source_clause(group, feature_set), READERS))
    if control:
        is_pixel_noise = control == "noise" and feature_set == PHOTOS
        clause = PIXEL_NOISE_CLAUSE if is_pixel_noise else CONTROL_CLAUSES[control]
        statements.append(Statement(Topic.CONTROLS, clause, about=_control_group(control)))
    if control and group.traits.own_image == "never":
        statements.append(Statement(Topic.CONTROLS, RETRIEVAL_CLAUSE, about=RETRIEVING_CONTROLS))
    return statements


def _text_only_statement(group: SeedGroup) -> Statement:
    """Describe a system that had no images.

    It is called a baseline only if the experiment also gives images to the same translator.
    """
    for other in group.experiment.design.systems.values():
        is_alike = all(other.settings.get(key) == group.settings.get(key) for key in TRANSLATOR)
        if is_alike and "features" in other.settings:
            clause = "the text-only baseline was the same translator trained without images"
            return Statement(Topic.CONTROLS, clause, about=TEXT_ONLY)
    return Statement(Topic.CONTROLS, "training used the text alone", about=TRAINED)


def _source_clause(group: SeedGroup, feature_set: str) -> str:
    """Say what stood for an image, as far as the trial recorded it."""
    if feature_set == PHOTOS:
        return "images were given as photos"
    if corpus_of(group.experiment).is_generated:
        return "the corpus has no photos, so each image was a set of generated feature vectors"
    origin = group.origins[0].features
    if not origin:
        return f"images were given as precomputed {literal(quoted(feature_set))} features"
    network = NETWORKS.get(origin["network"], origin["network"])
    weights = value_text("weights", origin["weights"])
    return literal(f"images were given as {network} features (weights {weights})")


def figures_by_split(group: SeedGroup) -> dict[str, SentenceFigures]:
    """Return the measurements of each sentence in a system's first run, by split.

    Which of them exist shows which tests the system was really given.
    """
    return group.experiment.counts.figures(group.folders[0].id)


def count_shuffles(group: SeedGroup) -> int:
    """Count the shuffles of wrong images that a system was scored with, which may be 0."""
    for figures in figures_by_split(group).values():
        for counts in (figures.wrong_bleu, figures.wrong_nll):
            if counts is not None:
                return len(counts)
    return 0


def wrong_image_statements(group: SeedGroup, tested: str) -> list[Statement]:
    """Describe the test with wrong images, if a trained system's runs hold its figures.

    `tested` is the group that this kind of trial gives the test to.
    """
    if not count_shuffles(group):
        return []
    if group.traits.own_image == "never":
        return [Statement(Topic.WRONG_IMAGES, _wrong_retrieved_clause, about=tested)]
    return [Statement(Topic.WRONG_IMAGES, _wrong_images_clause, about=tested)]


def _wrong_images_clause(systems: Systems) -> str:
    """Word the test with wrong images for systems that read each sentence's own image."""
    return (
        "to test whether a trained multimodal model depends on the image, we gave each sentence "
        f"another sentence's image {_shuffles_and_measures(systems)}"
    )


def _wrong_retrieved_clause(systems: Systems) -> str:
    """Word the test with wrong images for systems that retrieve their images."""
    return (
        "to test whether a trained multimodal model depends on the image, we replaced each "
        f"retrieved image with another training image {_shuffles_and_measures(systems)}"
    )


def _shuffles_and_measures(systems: Systems) -> str:
    """Say how often the images were shuffled, and what all these systems were then scored on."""
    experiment = systems[0].experiment
    figures = [figures_by_split(system) for system in systems]
    sets_with_translations = []
    sets_with_nll = []
    for split in figures[0]:
        of_split = [by_split.get(split) for by_split in figures]
        if all(counts and counts.wrong_bleu is not None for counts in of_split):
            sets_with_translations.append(split)
        if all(counts and counts.wrong_nll is not None for counts in of_split):
            sets_with_nll.append(split)

    clause = f"({span(map(count_shuffles, systems), 'random shuffle')})"
    changes = []
    if sets_with_translations:
        sets = literal(sets_name(experiment, sets_with_translations))
        changes.append(f"the translations' scores on {sets}")
    if sets_with_nll:
        changes.append("the negative log-likelihood (NLL) of the references")
    if changes:
        clause += f" and measured the change in {' and in '.join(changes)}"
    return clause
