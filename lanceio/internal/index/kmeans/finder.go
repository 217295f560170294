package kmeans

import "math"

// panelWidth is how many centroids are scored at once.
const panelWidth = 16

// Vectors are rows of Dims floats, which begin Stride apart. So they can be a stretch of each of some longer vectors.
type Vectors struct {
	Values       []float32
	Rows         int
	Dims, Stride int
}

// Packed returns rows without gaps between them.
func Packed(values []float32, dims int) Vectors {
	return Vectors{values, len(values) / dims, dims, dims}
}

// Row returns one vector.
func (v Vectors) Row(i int) []float32 { return v.Values[i*v.Stride:][:v.Dims] }

// Slice returns the rows from first up to end, of which there must be some.
func (v Vectors) Slice(first, end int) Vectors {
	return Vectors{v.Values[first*v.Stride:], end - first, v.Dims, v.Stride}
}

// Stretch returns the nth run of dims values in each row.
func (v Vectors) Stretch(n, dims int) Vectors {
	return Vectors{v.Values[n*dims:], v.Rows, dims, v.Stride}
}

func (v Vectors) mean() []float32 {
	sums, mean := make([]float64, v.Dims), make([]float32, v.Dims)
	for i := range v.Rows {
		for d, value := range v.Row(i) {
			sums[d] += float64(value)
		}
	}
	for d, sum := range sums {
		mean[d] = float32(sum / float64(v.Rows))
	}
	return mean
}

// Finder finds the centroid with the lowest score, which is linear in the vector.
type Finder struct {
	// panels has, for every 16 centroids, their constant terms and then their weights for each dimension.
	panels []float32
	dims   int
}

// NewFinder goes by Euclidean distance, or else by the greatest dot product.
func NewFinder(centroids Vectors, byDot bool) *Finder {
	return newFinder(centroids, centroids.mean(), byDot)
}

// newFinder's Euclidean score is the squared distance, less the vector's own from origin. An origin among the
// vectors keeps rounding from swamping their differences.
func newFinder(centroids Vectors, origin []float32, byDot bool) *Finder {
	size := panelWidth * (centroids.Dims + 1)
	f := &Finder{make([]float32, (centroids.Rows+panelWidth-1)/panelWidth*size), centroids.Dims}
	for i := range len(f.panels) / size * panelWidth {
		terms := f.panels[i/panelWidth*size+i%panelWidth:]
		if i >= centroids.Rows {
			terms[0] = float32(math.Inf(1))
			continue
		}
		var constant float64
		for d, value := range centroids.Row(i) {
			weight := -value
			if !byDot {
				offset := value - origin[d]
				weight, constant = -2*offset, constant+float64(offset)*(float64(offset)+2*float64(origin[d]))
			}
			terms[(d+1)*panelWidth] = weight
		}
		terms[0] = float32(constant)
	}
	return f
}

// Match is a vector's nearest centroid.
type Match struct {
	Centroid int32
	score    float32
}

// Nearest fills in a match for each vector.
func (f *Finder) Nearest(vectors Vectors, matches []Match) {
	for i := f.nearestFast(vectors, matches); i < vectors.Rows; i++ {
		matches[i] = f.nearestPortable(vectors.Row(i))
	}
}

func (f *Finder) nearestPortable(vector []float32) Match {
	best := Match{score: float32(math.Inf(1))}
	for first, panel := 0, f.panels; len(panel) > 0; first, panel = first+panelWidth, panel[panelWidth*(f.dims+1):] {
		for half := 0; half < panelWidth; half += 8 {
			// Eight sums in variables stay in registers, which an array does not.
			w := (*[8]float32)(panel[half:])
			a, b, c, d, e, g, h, k := w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]
			for i, x := range vector {
				w = (*[8]float32)(panel[(i+1)*panelWidth+half:])
				a, b, c, d, e, g, h, k = a+x*w[0], b+x*w[1], c+x*w[2], d+x*w[3], e+x*w[4], g+x*w[5], h+x*w[6], k+x*w[7]
			}
			for lane, score := range [8]float32{a, b, c, d, e, g, h, k} {
				if score < best.score {
					best = Match{int32(first + half + lane), score}
				}
			}
		}
	}
	return best
}
