package page

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
)

const hintPrefix = "lance-encoding:"

// Hints are the wishes in a field's lance-encoding:* metadata. The zero value leaves every choice open.
type Hints struct {
	compression     string
	level           *int32
	split           string
	layout          string
	rleThreshold    *float64
	dictDivisor     int
	dictSizeRatio   float64
	dictCompression string
	dictLevel       *int32
	chunkBytes      int
}

// With returns the hints as overridden by a field's metadata.
func (h Hints) With(metadata arrow.Metadata) (Hints, error) {
	for i, key := range metadata.Keys() {
		name, ok := strings.CutPrefix(key, hintPrefix)
		if !ok {
			continue
		}
		value := metadata.Values()[i]
		if want := h.set(name, strings.ToLower(value)); want != "" {
			return h, fmt.Errorf("the metadata %s is %q, but must be %s", key, value, want)
		}
	}
	return h, nil
}

// set returns what the value should have been, if it is not valid.
func (h *Hints) set(name, value string) (want string) {
	switch name {
	case "compression":
		return setChoice(&h.compression, value, "none", "zstd", "lz4", "fsst")
	case "dict-values-compression":
		return setChoice(&h.dictCompression, value, "none", "zstd", "lz4")
	case "bss":
		return setChoice(&h.split, value, "on", "off", "auto")
	case "structural-encoding":
		return setChoice(&h.layout, value, "miniblock", "fullzip")
	case "compression-level":
		return setLevel(&h.level, value)
	case "dict-values-compression-level":
		return setLevel(&h.dictLevel, value)
	case "dict-divisor":
		return setCount(&h.dictDivisor, value)
	case "minichunk-size":
		return setCount(&h.chunkBytes, value)
	case "rle-threshold":
		h.rleThreshold = new(float64)
		return setShare(h.rleThreshold, value)
	case "dict-size-ratio":
		return setShare(&h.dictSizeRatio, value)
	}
	return ""
}

func setChoice(to *string, value string, choices ...string) string {
	if *to = value; !slices.Contains(choices, value) {
		return "one of " + strings.Join(choices, ", ")
	}
	return ""
}

func setLevel(to **int32, value string) string {
	level, err := strconv.ParseInt(value, 10, 32)
	if *to = new(int32(level)); err != nil {
		return "a whole number"
	}
	return ""
}

func setCount(to *int, value string) string {
	var err error
	if *to, err = strconv.Atoi(value); err != nil || *to <= 0 {
		return "a whole number above 0"
	}
	return ""
}

func setShare(to *float64, value string) string {
	var err error
	if *to, err = strconv.ParseFloat(value, 64); err != nil || !(*to >= 0) {
		return "a number from 0 to 1"
	}
	return ""
}

func (h *Hints) plain() bool { return h.compression == "none" }

// general returns the general-purpose compression that was asked for.
func (h *Hints) general() (_ method, ok bool) {
	return method{h.compression, h.level}, h.compression == "zstd" || h.compression == "lz4"
}
