"""The states and transitions defined by Aboubakr, Crowley and Ronfard (arXiv:1906.05147).

Verbs and nouns are EPIC-KITCHENS-55 class keys. `verb:noun` is a rule for that noun alone.
"""

# In the authors' order. No rule leads to "soaped": their rule for it names no noun class.
STATES = (
    *("none", "closed", "wet", "dry", "whole", "cut", "full", "empty", "mixed", "peeled", "turned"),
    *("folded", "unfolded", "opened", "held", "non-held", "shaken", "squeezed", "poured"),
    *("scraped_out", "soaped", "sharpened", "pressed", "switched", "displaced", "thrown"),
    *("adjusted", "wrapped", "unwrapped", "cracked", "sprinkled"),
)

# For each (before, after) pair of states, the verbs that cause that transition.
TRANSITIONS = {
    ("closed", "opened"): "open turn:lid put:dishwasher put:microwave put:oven remove:bag "
    "remove:drawer remove:glass remove:lid remove:pan remove:plate",
    ("opened", "closed"): "close put:lid",
    ("empty", "full"): "fill insert scoop",
    ("full", "empty"): "empty",
    ("dry", "wet"): "water",
    ("unfolded", "folded"): "fold",
    ("non-held", "held"): "gather hold take",
    ("held", "non-held"): "hang put",
    ("held", "mixed"): "mix",
    ("held", "poured"): "add pour",
    ("held", "shaken"): "shake",
    ("held", "sharpened"): "sharpen",
    ("held", "squeezed"): "squeeze",
    ("held", "thrown"): "throw put:bin remove:carrot remove:coffee remove:food",
    ("whole", "cracked"): "crush",
    ("whole", "cut"): "cut",
    ("whole", "peeled"): "peel remove:garlic remove:leaf remove:skin",
    ("whole", "pressed"): "press",
    ("whole", "scraped_out"): "scrape",
    ("none", "adjusted"): "adjust",
    ("none", "cracked"): "break",
    ("none", "displaced"): "move sort",
    ("none", "dry"): "dry",
    ("none", "none"): "check search",
    ("none", "sprinkled"): "sprinkle",
    ("none", "switched"): "increase switch turn-down turn-off turn-on turn:tap",
    ("none", "turned"): "flip turn",
    ("none", "unwrapped"): "roll",
    ("none", "wet"): "wash",
    ("none", "wrapped"): "wrap",
}
