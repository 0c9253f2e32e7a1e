"""Each paper's published protocol, and the accuracies that it claims."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_GRAYSCALE_CLAIMS = {
    "mobilenetv2": "96.74%", "alexnet": "96.88%", "googlenet": "96.39%", "squeezenet": "96.69%",
    "vgg16": "97.56%",
}  # fmt: skip
_FBAM_ATTENTIONS = ("none", "fbam", "se", "cbam", "coordinate")
_FBAM_CLAIMS = {  # in the order of `_FBAM_ATTENTIONS`
    "lenet5": ("94.04%", "96.28%", "94.55%", "93.59%", "95.39%"),
    "alexnet": ("95.33%", "97.56%", "96.36%", "93.25%", "96.39%"),
    "vgg16": ("97.28%", "98.82%", "97.49%", "97.56%", "97.67%"),
    "vgg19": ("97.42%", "98.38%", "97.87%", "96.17%", "98.21%"),
    "mobilenetv1": ("89.92%", "93.52%", "92.59%", "92.02%", "92.08%"),
    "efficientnet-b0": ("90.91%", "91.80%", "91.27%", "91.36%", "91.78%"),
    "inception-v3": ("93.19%", "96.54%", "94.61%", "95.21%", "95.09%"),
}
_FBAM_QUICK_SETTINGS = {"scale": 255}  # in every study, so that one method has one figure
_CLASSIFIER_CLAIMS = {
    "naive-bayes": "87.27%", "svm": "88.18%", "gradient-boosting": "96.36%", "adaboost": "96.36%",
    "xgboost": "96.36%", "logistic": "96.36%", "knn": "96.36%",
}  # fmt: skip
_VOLUME_SEARCH_SETTINGS = {
    "renderer.depth": 16, "renderer.size": 32, "batch_size": 128, "patience": 10,
}  # fmt: skip
_VOLUME_TUNED_KEYS = ("learning_rate", "weight_decay", "dropout")
_VOLUME_BASELINE = "1e-4/1e-3/0.1"


class Study(NamedTuple):
    """One comparison of a paper."""

    options: Mapping[str, Any]
    """Keyword arguments of `compare`. The split is `random`, as in every paper."""
    claims: Mapping[str, str] = {}
    """The accuracy that the paper reports for some rows, by the row's name."""
    quick_options: Mapping[str, Any] = {}
    """The options that the quick form overrides, in addition to the number of folds."""
    balanced_claims: Mapping[str, str] = {}
    """The mean over classes that the paper reports for some rows."""
    is_ours: bool = False
    """Whether this project added the comparison."""


class Paper(NamedTuple):
    """A paper's data, and its comparisons by name."""

    data_description: str
    data_source: str
    studies: Mapping[str, Study]
    caveats: Sequence[str] = ()
    """How the runs differ from the paper's."""
    rivals: Mapping[str, str] = {}
    """The mean over classes that the paper quotes for other methods."""


def _build_volume_tuning(recipe: str, claims_by_values: Mapping[str, str]) -> Study:
    """Compare baseline and tuned values at the reduced size of the paper's Table 5."""
    claims = {}
    for values, claim in claims_by_values.items():
        pairs = zip(_VOLUME_TUNED_KEYS, values.split("/"), strict=True)
        claims[" ".join([recipe, *(f"{key}={value}" for key, value in pairs)])] = claim
    options = {
        "recipes": [recipe],
        "test_size": 0.2,
        "settings": _VOLUME_SEARCH_SETTINGS,
        "vary": {"/".join(_VOLUME_TUNED_KEYS): [*claims_by_values]},
    }
    return Study(options, claims, {"settings": {}})


PAPERS = {
    "grayscale": Paper(
        "19,889 PDF, 5,770 Office and 9,952 PE files",
        "the collections in the paper's Table 2, among them DikeDataset",
        {
            "backbones": Study(
                {
                    "recipes": ["grayscale"],
                    "folds": 3,
                    "vary": {"encoder.name": [*_GRAYSCALE_CLAIMS]},
                },
                {
                    f"grayscale encoder.name={name}": claim
                    for name, claim in _GRAYSCALE_CLAIMS.items()
                },
                {"vary": {"encoder.name": ["mobilenetv2"]}},
            )
        },
        ["The paper's models for each type, its external test set and Malimg are not run."],
    ),
    "volume": Paper(
        "17,870 PE files",
        "8,970 malware samples from DikeDataset, and 8,900 files of a Windows 11 installation",
        {
            "colour": Study(
                {"recipes": ["volume-gray", "volume-rgb"], "folds": 5},
                {"volume-gray": "99.22%", "volume-rgb": "99.42%"},
            ),
            "tuning": _build_volume_tuning(
                "volume-gray", {_VOLUME_BASELINE: "98.10%", "1.29e-4/1.54e-3/0.3": "99.20%"}
            ),
            "tuning-rgb": _build_volume_tuning(
                "volume-rgb", {_VOLUME_BASELINE: "98.80%", "1.03e-4/1.10e-3/0.34": "99.50%"}
            ),
        },
        [
            "Neither search is run: the architectures and the tuned values are the paper's.",
            "The tuning comparisons use all files, where the paper uses 5,000.",
        ],
    ),
    "hrt-igoa": Paper(
        "Malimg's 25 families",
        "Malimg (Nataraj et al., 2011), on Kaggle or in HuAZz5W5hfzyYa/malimg-dataset on GitHub",
        {
            "holdout": Study(
                {"recipes": ["hrt-igoa"], "test_size": 0.3, "repeats": 50},
                {"hrt-igoa": "99.77%"},
                {"repeats": 2},
                balanced_claims={"hrt-igoa": "99.85%"},
            ),
            "branches": Study(
                {
                    "recipes": ["hrt-igoa"],
                    "folds": 10,
                    "vary": {"branches": ["both", "resnet", "transformer"]},
                },
                is_ours=True,
            ),
            "selection": Study(
                {
                    "recipes": ["hrt-igoa"],
                    "folds": 10,
                    "vary": {"optimizer": ["none", "igoa", "goa"]},
                },
                is_ours=True,
            ),
        },
        [
            "Of the 70% for training, some is set aside for early stopping and for the search, so "
            "the encoder trains on about 45% of the files.",
            "The paper counts 9,435 files; Malimg has 9,339.",
        ],
        {
            "MDC-RepNet": "99.57%",
            "DNN": "99.30%",
            "RF": "98.68%",
            "GLCM": "98.58%",
            "Auto Encoder": "96.22%",
            "ECOC-SVM": "95.01%",
            "LGMal": "88.78%",
        },
    ),
    "vgg-aro": Paper(
        "110 test images",
        "Malware as Images, at kaggle.com/datasets/matthewfields/malware-as-images",
        {
            "search": Study(
                {"recipes": ["vgg-aro"], "test_size": 0.2, "vary": {"optimizer": ["none", "aro"]}},
                {"vgg-aro optimizer=aro": "96.36%"},
            ),
            "classifiers": Study(
                {
                    "recipes": ["vgg-aro"],
                    "test_size": 0.2,
                    "settings": {"optimizer": "none"},
                    "vary": {"method": ["forest", *_CLASSIFIER_CLAIMS]},
                },
                {f"vgg-aro method={name}": claim for name, claim in _CLASSIFIER_CLAIMS.items()},
            ),
        },
        ["The paper does not give its test fraction: 20% is our guess."],
    ),
    "fbam": Paper(
        "18,060 PE files with Cuckoo reports",
        "9,015 VirusShare files of 2024, and 9,045 benign ones from repositories and Windows",
        {
            "attention": Study(
                {
                    "recipes": ["fbam"],
                    "folds": 10,
                    "vary": {
                        "encoder.name": [*_FBAM_CLAIMS],
                        "attention": [*_FBAM_ATTENTIONS],
                    },
                },
                {
                    f"fbam encoder.name={name} attention={attention}": claim
                    for name, claims in _FBAM_CLAIMS.items()
                    for attention, claim in zip(_FBAM_ATTENTIONS, claims, strict=True)
                },
                {
                    "vary": {"encoder.name": ["lenet5"], "attention": ["none", "fbam"]},
                    "settings": _FBAM_QUICK_SETTINGS,
                },
            ),
            "sacnn": Study(
                {
                    "recipes": ["fbam"],
                    "folds": 10,
                    "vary": {"encoder.name": ["vgg16", "vgg19"], "attention": ["fbam", "sacnn"]},
                },
                {
                    "fbam encoder.name=vgg16 attention=fbam": "98.82%",
                    "fbam encoder.name=vgg16 attention=sacnn": "97.26%",
                    "fbam encoder.name=vgg19 attention=fbam": "98.38%",
                    "fbam encoder.name=vgg19 attention=sacnn": "97.65%",
                },
                {"vary": {"attention": ["fbam", "sacnn"]}, "settings": _FBAM_QUICK_SETTINGS},
            ),
            "ablation": Study(
                {
                    "recipes": ["fbam"],
                    "folds": 10,
                    "settings": {"encoder.name": "alexnet"},
                    "vary": {"gates": ["both", "spatial", "channel"], "frequency": [True, False]},
                },
                {
                    "fbam gates=both frequency=True": "97.56%",
                    "fbam gates=both frequency=False": "94.22%",
                    "fbam gates=spatial frequency=True": "95.16%",
                    "fbam gates=spatial frequency=False": "94.29%",
                    "fbam gates=channel frequency=True": "95.29%",
                    "fbam gates=channel frequency=False": "93.71%",
                },
                {"settings": _FBAM_QUICK_SETTINGS},
            ),
        },
        [
            "A fifth of each fold's training files is set aside for early stopping, so with ten "
            "folds a network trains on 72% of the files, not 90%.",
            "SACNN's layers are our approximation, and the ablation's claims are for AlexNet.",
        ],
    ),
}
