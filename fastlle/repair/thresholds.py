"""The thresholds at which repairs act. A ratio is between distances, not squared distances.

A sample's k-distance is the distance to its farthest neighbor.
"""

# Duplicates up to rounding: see `find_first_duplicates`.
COARSE_GRID_FACTOR = 64  # merges many more samples than the fine grid if the data is merely dense
MAX_COARSE_MERGE_RATIO = 0.1  # further merges on the coarse grid, per merge on the fine grid
MIN_ROUNDED_GROUPS = 16  # fewer groups are more likely distant clusters than the whole data set

# Near duplicates displace a sample's informative neighbors.
NEAR_DUPLICATE_LENGTH_RATIO = 0.05  # to the k-distance: too short to define a direction
NEAR_DUPLICATE_JUMP_RATIO = 0.1  # to the next edge, so that a dense region does not qualify
CLUSTER_JUMP_RATIO = 0.4  # the same for a cluster of fewer than k samples, which is less tight
CLUSTER_P_VALUE = 0.03  # on a curve, a ratio below r after m edges has probability r ** m
MIN_AFFECTED_FRACTION = 0.3  # on a curve, chance alone gives up to 0.2 of the samples such a jump
N_PROBE_SAMPLES = 500  # estimates that fraction with a standard error of 0.02
COINCIDENT_LENGTH_RATIO = 3e-4  # to the k-distance: one such pair ruins Hessian LLE

# An outlier's weights extrapolate, which localizes an eigenvector on it.
ISOLATED_RATIO = 1.5  # the shortest edge, to the k-distances of the two nearest neighbors
REMOTE_RATIO = 3.0  # the k-distance, to the farthest neighbor's; detects small remote groups
CONSERVATIVE_FACTOR = 4.0  # multiplies both ratios where the result must match scikit-learn's
MIN_DEGREE_FOR_SCALE = 4  # fewer edges do not estimate a sample's local scale
DEPENDENCY_DEPTH = 3  # a candidate within this many edges of an inlier is not an outlier
MAX_OUTLIER_ROUNDS = 2  # each round exposes new boundary samples, so removal would not stop

# A closed class is small if it has too few samples for a useful embedding of its own.
SMALL_CLASS_SIZE = 50  # the size limit is the larger of this
SMALL_CLASS_PATCHES = 4  # and this many times k + 1
MAX_SMALL_CLASS_FRACTION = 0.05  # of all samples: a larger class is structure, not an artifact

# A compact closed class is contracted to one sample.
COMPACT_RATIO = 0.5  # a small class's radius, to the distance to its surroundings
STRICT_COMPACT_RATIO = 0.1  # where more is lost: for a large class, or a segment of a curve
MAX_CURVE_DIMENSION = 1.5  # an estimated dimension below this rounds to 1
MAX_COMPACT_FRACTION = 0.25  # of its component: a larger class is never contracted
MAX_MERGE_ROUNDS = 8  # representatives can form compact classes again
MAX_CONTRACTED_FRACTION = 0.1  # of all samples; above it, small components are embedded instead

# Sampling gaps: see `gaps.py`.
GAP_SIGNIFICANCE = 1e-6  # low, since cutting a curve costs more than joining two adjacent parts
LAYER_SEARCH_FACTOR = 8  # samples examined, per allowed layer sample, so that a wide layer shows
