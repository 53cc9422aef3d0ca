"""What "ReConTab: Regularized Contrastive Representation Learning for Tabular Data" reports."""

TABLES = ("bank", "blastchar", "arrhythmia", "arcene", "shoppers", "volkert", "mnist")
FEATURES = ("raw", "embedding", "raw+embedding")
RATIOS = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)

# In thousandths, by table; for a downstream model, a figure for each of FEATURES.
_MODELS = {
    "linear": (
        "907 907 909  892 892 895  862 864 866  916 914 918  870 871 873  539 540 543  899 902 905"
    ),
    "random-forest": (
        "891 892 894  879 880 884  850 856 861  809 809 811  929 928 930  663 665 669  938 938 942"
    ),
    "xgboost": (
        "929 928 930  906 903 906  870 871 883  824 822 826  925 925 927  690 690 692  958 959 963"
    ),
    "lightgbm": (
        "939 933 939  910 909 912  887 888 907  821 822 825  932 933 936  679 680 682  952 953 954"
    ),
    "catboost": (
        "925 928 932  912 910 914  879 880 889  825 827 833  931 932 935  664 665 670  956 958 968"
    ),
    "mlp": (
        "915 919 920  892 893 898  902 904 908  903 904 904  887 887 890  631 631 636  939 940 940"
    ),
}
_NETWORKS = {
    "vime": "766 510 653 610 744 623 958",
    "tabnet": "918 796 521 541 914 568 968",
    "tabtransformer": "913 817 700 868 927 580 887",
    "recontab-self": "908 898 873 887 920 619 956",
    "recontab": "929 913 907 918 931 680 968",
}
# By ratio.
_CORRUPTION = {
    "bank": "918 920 928 929 922 917 881",
    "blastchar": "889 897 906 913 910 901 896",
    "arrhythmia": "889 894 901 905 903 890 884",
    "arcene": "904 911 913 918 915 909 901",
    "shoppers": "902 914 924 931 920 909 904",
    "volkert": "667 674 676 680 681 670 663",
    "mnist": "935 942 951 959 959 941 932",
}


def _read(figures: str, keys: tuple) -> dict:
    return {key: int(figure) / 1000 for key, figure in zip(keys, figures.split(), strict=True)}


MODELS, NETWORKS = tuple(_MODELS), tuple(_NETWORKS)
TABLE_1 = {
    f"{model} on {features}": _read(" ".join(figures.split()[position::3]), TABLES)
    for model, figures in _MODELS.items()
    for position, features in enumerate(FEATURES)
} | {network: _read(figures, TABLES) for network, figures in _NETWORKS.items()}
TABLE_2 = {table: _read(figures, RATIOS) for table, figures in _CORRUPTION.items()}
