from .boundary import plot_decision_boundary as plot_decision_boundary
from .checks import plot_checks as plot_checks
from .clusters import plot_cluster_count as plot_cluster_count
from .clusters import plot_clustered_table as plot_clustered_table
from .clusters import plot_coclustering as plot_coclustering
from .clusters import plot_site_status as plot_site_status
from .error import plot_error_posterior as plot_error_posterior
from .error import plot_learning_curves as plot_learning_curves
