from .result import Clustering as Clustering
from .traits import ClusterMeans as ClusterMeans
from .traits import average_clusters as average_clusters
from .traits import cluster_traits as cluster_traits
