from .clusters import plot_cluster_count as plot_cluster_count
from .clusters import plot_clustered_table as plot_clustered_table
from .clusters import plot_coclustering as plot_coclustering
from .clusters import plot_site_status as plot_site_status
