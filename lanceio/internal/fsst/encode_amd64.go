//go:build !purego

package fsst

// encodeLanes advances all lanes in turns until one of them is done, exactly as [matcher.finish] would.
// Each must start inside a string, and eight bytes must be readable from any position in their strings.
//
//go:noescape
func encodeLanes(m *matcher, lanes *[laneCount]lane, data, out *byte, offsets, ends *int)
