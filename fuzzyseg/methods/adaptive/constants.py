"""The numbers that were chosen by trial. docs/adaptive.md says where each enters the model."""

# The score
OCTAVES = 4
"""The scales at which outlines have to explain the picture's edges."""
OUTLINE_PRICE = 1.8
"""At this price, cutting up noise or grain scores about 0."""
PEAKS = 0.2
"""The worth of a nat that the classes save in describing the histogram."""
FIRST_PRICE, CLASS_PRICE = 0.1, 0.015
"""Of having two classes and not one, and of each further class where the number is open."""
FIELD_PRICE = 0.005
"""For each pair of classes, which a field could confuse. A finer background costs twice that."""
TONE_PRICE = 0.02
"""For each step down TONES."""
CLEAR = 0.3
"""The score from which classes are beyond doubt: enough to set something aside for, or to match exposures by."""
RESOLVED = 6.5
"""Deviations between two classes at which no rival is worth trying."""
PEAKED = 4.0
"""Deviations from which two classes are peaks. The halves of a bell lie 2.7 apart, and of a plateau 3.5."""

# The candidates
CELLS = 66_000
"""In the picture that candidates are compared on. A volume or a forced correction gets eight times as many."""
KEPT = 0.7
"""The share of an image's variance, noise apart, that halving it has to keep."""
BLURS = (0.6, 1.2, 2.4)
"""In cells."""
TONES = (1.0, 0.3, 0.1, 0.03, 0.01, 0.003)
"""The k of ln(x + k), as shares of the range."""
RARITY = 0.7
"""How much a small class's size counts against it: at 0 it grows to half the picture, and at 1 it withers."""
RIDGE = 0.002
"""Of the total variance, added in every direction so that one with next to no spread does not decide."""
LEVEL = 0.02
"""The squared gradient, in squared gaps between classes, below which a pixel is not on a slope."""
SPECK, SURROUND = 0.04, 0.2
"""The largest share of a far-off group that need not be a class: anywhere, and round the edge of the image."""

# The corrections
BACKGROUNDS = (1 / 5, 1 / 14, 1 / 40)
"""As shares of the picture's side: the length of streaks, and the widths of the two smooth backgrounds."""
STIFFNESS = 0.4
"""The price of a field's coefficient, times the cube of its degree and the misfit."""
ENVELOPES = (3, 5, 8)
"""The radii, in cells, of the closings by which `flatten` follows sharp stains."""
ENVELOPE_LOSS = 0.15
"""The share of the score that one may cost. Beyond that it has swallowed the objects."""
FADING = 2.0
"""The factor by which contrast has to fall through a stack to be evened out."""
FILL_OUTLINE = 0.25
"""The most cells that a fill may cover in part, for each one that it leaves free."""
STRAIGHT = 0.75
"""The share of a line along which a step has to run to end a margin."""
EXPOSURE_SHIFT = 0.3
"""Of the gap between classes. If the images of a pool differ by more, their exposures are matched."""

# Noise
FAR = 25.5
"""Beyond three deviations of the noise: how far outside its neighbours' range an outlier lies."""
COMMON = 0.001
"""The share of lone outliers from which clumps of them are to be expected too."""
WIDTHS = (0.0, 0.55, 0.8, 1.2, 1.7, 2.4, 3.2)
"""The blurs, in pixels, that the first memberships may be taken from."""
SMOOTHED_GAP = 4.5
"""The deviations of the remaining noise that the blur has to leave between the closest classes."""
SWAMPING = 2.0
"""Added to the square of that, for each factor of e between their sizes."""
STEEP = 0.15
"""Of the mean squared gradient: the slope on which a pixel counts half towards its class's seed."""

# The likelihood
SLIGHT = 0.2
"""The share of the squared gap between any two classes that may lie in the directions of colour left out."""
OWN_SPREAD = 0.4
"""How far a class's variance follows its own pixels. All the way, a broad class takes its neighbour's rim."""
WIDEST_GAP = 9.0
"""Deviations between the closest classes. Were a flat class narrower, a soft edge would be all outliers."""
SAME_CLASS = 0.55
"""Deviations within which two centres are one class."""
SETTLED = 0.02
"""The move of a centre, in its class's deviations, that counts as none."""

# The prior
PRIOR_SLOPE = 0.24
"""The strength is this times the log odds against crossing an outline, to the power of 1.5."""
WEAKEST, STRONGEST = 0.6, 3.0
"""The limits of that."""
GENTLE = 0.7
"""A strength at which outlines still move freely. Every run of sweeps begins with it."""
MOST_VOTES = 10.0
"""The nats by which neighbours can outvote a pixel, so that thin things that stand out survive."""
MOST_CORRELATION = 0.6
"""Between neighbours' residuals, as far as it strengthens the prior."""
SWEEPS = 22
"""When the closest centres are one deviation apart, and fewer in proportion when they are further."""

# Edges
BROAD = 2 / 3
"""The share of a class that lies away from its outline, from which a thin strip of it is only a blurred edge."""
DOUBT = (0.55, 1.45, 5.1)
"""The memberships' temperature: a constant, and the weights of the noise and of the edges' softness."""
ABSENT = 0.02
"""The presence of a class that no pixel nearby has, as far as partial volumes go."""
