package cli

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

//go:embed demo.yaml
var demoPipeline []byte

const (
	demoFiles       = 50
	demoRowsPerFile = 1000
)

// demoWords has as many combinations as the demo has rows, so that no two captions are equal.
var demoWords = [][]string{
	{"small", "large", "wooden", "broken", "painted", "rusty", "tall", "narrow", "distant", "shiny"},
	{"red", "green", "blue", "yellow", "white", "black", "grey", "brown", "pink", "purple"},
	{"boat", "bicycle", "lighthouse", "kite", "door", "tractor", "bench", "tent", "bridge", "train"},
	{"by a café", "on a hill", "by the sea", "in a field", "in a town", "by a lake", "in a wood", "on a farm", "by a road", "in a park"},
	{"at dawn", "at noon", "at dusk", "at night", "in the rain"},
}

// writeDemo adds what dir lacks, and returns the path of the pipeline file. It replaces no file.
func writeDemo(dir string) (string, error) {
	path := filepath.Join(dir, "pipeline.yaml")
	switch existing, err := os.ReadFile(path); {
	case errors.Is(err, fs.ErrNotExist):
		if taken, _ := fs.Glob(os.DirFS(filepath.Clean(dir)), "photos*"); len(taken) > 0 {
			return "", fmt.Errorf("%s is not the demo's; give the demo another folder", filepath.Join(dir, taken[0]))
		}
	case err != nil:
		return "", err
	case !bytes.Equal(existing, demoPipeline):
		return "", fmt.Errorf("%s is not the demo's, or has been edited; run it with lanceflow run, or give the demo another folder", path)
	}
	if err := writeIfAbsent(path, demoPipeline); err != nil {
		return "", err
	}
	for file := range demoFiles {
		data := []byte("id,caption\n")
		for row := range demoRowsPerFile {
			id := file*demoRowsPerFile + row
			data = fmt.Appendf(data, "%d,%s\n", id, demoCaption(id))
		}
		if err := writeIfAbsent(demoFile(dir, file), data); err != nil {
			return "", err
		}
	}
	return path, nil
}

func demoFile(dir string, file int) string {
	return filepath.Join(dir, "photos", fmt.Sprintf("%02d.csv", file))
}

func demoCaption(id int) string {
	caption := "a"
	for _, words := range demoWords {
		caption += " " + words[id%len(words)]
		id /= len(words)
	}
	return caption
}

// addDemoRow appends a row with a new caption to the last file, and returns its id.
func addDemoRow(path string) (int, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	data = bytes.TrimRight(data, "\r\n")
	id := (demoFiles-1)*demoRowsPerFile + bytes.Count(data, []byte("\n"))
	return id, os.WriteFile(path, fmt.Appendf(data, "\n%d,a new orange balloon with the number %[1]d\n", id), 0o666)
}

func writeIfAbsent(path string, data []byte) error {
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o666)
}
