//go:build !amd64 || purego

package fsst

// encodeLanes has no kernel here, and leaves all the work to [matcher.finish].
func encodeLanes(*matcher, *[laneCount]lane, *byte, *byte, *int, *int) {}
