//go:build !purego

package kmeans

import "golang.org/x/sys/cpu"

// nearestFast matches the vectors in fours, as [Finder.nearestPortable] would but for rounding.
func (f *Finder) nearestFast(vectors Vectors, matches []Match) (done int) {
	if !cpu.X86.HasAVX2 || !cpu.X86.HasFMA {
		return 0
	}
	for panels := len(f.panels) / (panelWidth * (f.dims + 1)); done+4 <= vectors.Rows; done += 4 {
		rows := vectors.Values[done*vectors.Stride:][:3*vectors.Stride+f.dims]
		nearestFour(&rows[0], vectors.Stride, &f.panels[0], f.dims, panels, (*[4]Match)(matches[done:]))
	}
	return done
}

//go:noescape
func nearestFour(rows *float32, stride int, panels *float32, dims, count int, matches *[4]Match)
