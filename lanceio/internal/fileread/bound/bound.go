// Package bound says how much the bytes of a data file may decode to. Compression can make a few bytes stand for
// any number, so the size of the file alone does not bound a damaged length. The writer keeps to the same limits.
package bound

const (
	// zstdRatio is the best that zstd can do: a block of 128 KiB in 4 bytes.
	zstdRatio = 1 << 15
	// largest is as much as any other reader of ours passes on at once.
	largest = 16 << 30

	// Width is the most that a value of fixed size may take. If it is null, nothing in the file vouches for it.
	Width = 1 << 30
)

// Claim is the most that is allocated for one count or size on its word alone.
func Claim(fileSize int64) int64 {
	return min(max(min(fileSize, 1<<40)*4096, 64<<20), fileSize+4<<30)
}

// Zstd is the most that so many bytes of zstd data may decode to, where that is more than [Claim].
func Zstd(size int64) int64 { return min(size, largest/zstdRatio) * zstdRatio }

// Row is the most that one row of a column may grow to, value by value. A list of equal values
// takes next to no room in a file.
func Row(fileSize int64) int64 { return max(fileSize+4<<30, Zstd(fileSize)) }
