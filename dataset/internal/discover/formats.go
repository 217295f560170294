package discover

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/foundation/sourceformat"
)

var (
	// Codecs that cannot be read are here too, so that their files fail instead of being passed over.
	compressionSuffixes = []string{".gz", ".gzip", ".zst", ".zstd", ".snappy", ".bz2", ".xz", ".lz4", ".br", ".zip"}
	// A suffix such as .0001 or .parquet-00001-of-00010 says nothing of a file's type.
	sequenceSuffix = regexp.MustCompile(`^\.\d|-of-\d+$`)
	// What tools and people leave beside data.
	companionName = regexp.MustCompile(`(?i)^(readme|licen[sc]e|notice|makefile|manifest|_success|_metadata|_common_metadata|_committed_\d+|_started_\d+|\.ds_store)(\.txt)?$|\.(crc|md)$|~$`)
	// A stage keeps assets in a folder for each attempt, named by the job's nonce and its own.
	assetFolder = regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{16}$`)
	assetName   = regexp.MustCompile(`^(\d{8,}(\.[^.]+)?|block-\d{5,}\.bin)$`)
)

// extension returns the lower-case extension that tells the file's type, if it has one.
func (f File) extension() string {
	name := strings.ToLower(f.name)
	if suffix := path.Ext(name); slices.Contains(compressionSuffixes, suffix) {
		name = strings.TrimSuffix(name, suffix)
		if suffix == ".zip" && sourceformat.OfExtension(path.Ext(name)).Name == "" {
			return suffix
		}
	}
	if extension := path.Ext(name); !sequenceSuffix.MatchString(extension) {
		return extension
	}
	return ""
}

// isLoose reports a Lance file that may belong to a dataset or an unfinished set, where its rows alone would mislead.
func (f File) isLoose() bool {
	if sourceformat.OfExtension(f.extension()).Name != sourceformat.Lance || f.origin == named {
		return false
	}
	n := len(f.Folders)
	return f.origin == enclosed || n >= 2 && f.Folders[n-1] == "data" && path.Ext(f.Folders[n-2]) == ".lance"
}

// isAsset reports a file that a stage wrote for one cell, as happens within the source when the target lies there.
func (f File) isAsset() bool {
	return f.origin != named && len(f.Folders) > 0 && assetFolder.MatchString(f.Folders[len(f.Folders)-1]) && assetName.MatchString(f.name)
}

// isInTable reports a file of a Lance dataset that lies within the source, as a pipeline's own target may.
func (f File) isInTable() bool {
	return f.origin != named && slices.ContainsFunc(f.Folders[f.Base:], func(name string) bool { return path.Ext(name) == ".lance" })
}

// choose settles the format and separates data from what merely lies beside it.
func choose(files []File, format string, uris string) (Result, error) {
	if slices.ContainsFunc(files, func(f File) bool { return !f.isAsset() }) {
		files = slices.DeleteFunc(files, File.isAsset)
	}
	if format == sourceformat.Files {
		if files = slices.DeleteFunc(files, File.isInTable); len(files) == 0 {
			return Result{}, failure.BadInput.Errorf("no files match %s, apart from those of Lance datasets", uris)
		}
		for i := range files {
			if err := files[i].checkName(); err != nil {
				return Result{}, err
			}
		}
		return Result{Format: format, Files: files}, nil
	}
	if format == "" {
		var err error
		if format, err = guessFormat(files, uris); err != nil {
			return Result{}, err
		}
	}
	hasFormatsName := slices.ContainsFunc(files, func(f File) bool { return sourceformat.OfExtension(f.extension()).Name == format })
	result := Result{Format: format, Files: make([]File, 0, len(files))}
	for _, file := range files {
		if file.isData(format, hasFormatsName) {
			if err := file.checkName(); err != nil {
				return Result{}, err
			}
			result.Files = append(result.Files, file)
		} else {
			result.Ignored = append(result.Ignored, file.URI)
		}
	}
	if len(result.Files) > 0 {
		return result, nil
	}
	if i := slices.IndexFunc(files, File.isLoose); i >= 0 && format == sourceformat.Lance {
		return Result{}, failure.BadInput.Errorf("%s is neither a Lance dataset nor a complete set of Lance files: it has no _versions folder and no %s. "+
			"It holds %s: name the dataset that this belongs to, or finish the job that writes the set", uris, manifestName, files[i].URI)
	}
	return Result{}, failure.BadInput.Errorf("no %s files match %s; it holds only others, such as %s", format, uris, files[0].URI)
}

// isData errs on the side of reading: a file that turns out not to be data fails by name, but one passed over loses rows.
func (f File) isData(format string, hasFormatsName bool) bool {
	extension := f.extension()
	switch own := sourceformat.OfExtension(extension).Name; {
	case f.origin == named:
		return true
	case own != "":
		return own == format && !f.isLoose() || f.origin == matched && !hasFormatsName
	case format == sourceformat.Lance, f.Size == 0, companionName.MatchString(f.name):
		return false
	}
	return extension == "" || !hasFormatsName
}

// mayBeData tells what is left in an emptied inbox, such as a README or an upload in progress, from a file to read or to refuse.
func (f File) mayBeData(format string) bool {
	switch {
	case format == sourceformat.Files:
		return !f.isInTable()
	case f.isAsset() || f.origin != named && slices.Contains([]string{".tmp", ".part", ".partial"}, f.extension()):
		return false
	case format != "":
		return f.isLoose() || f.isData(format, false)
	}
	return f.isData("any", false) || sourceformat.OfExtension(f.extension()).Name != ""
}

func guessFormat(files []File, uris string) (string, error) {
	var first *File
	var format, fallback, lastResort string
	for i, file := range files {
		extension := file.extension()
		switch own := sourceformat.OfExtension(extension).Name; {
		case own == "":
		case own == sourceformat.WebDataset:
			lastResort = own
		case file.isLoose():
			fallback = sourceformat.Lance
		case extension == sourceformat.OfExtension(extension).WeakExtension && file.origin != named:
			// Beside another format, these are descriptions such as dataset_info.json.
			if fallback == "" {
				fallback = own
			}
		case first == nil:
			first, format = &files[i], own
		case own != format:
			return "", failure.Invalid.Errorf("%s holds more than one format: %s is %s and %s is %s; set format, or use a glob such as **/*%s",
				uris, first.URI, format, file.URI, own, path.Ext(first.name))
		}
	}
	if format = cmp.Or(format, fallback, lastResort); format == "" {
		return "", failure.Invalid.Errorf("no data files match %s: the format of %s does not show in its name; "+
			"if it is data, set format to %s", uris, files[0].URI, sourceformat.Choices())
	}
	return format, nil
}
