//go:build !amd64 || purego

package kmeans

func (*Finder) nearestFast(Vectors, []Match) (done int) { return 0 }
