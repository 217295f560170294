package pipeline

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lanceflow/lanceflow/internal/foundation/location"
)

const maxFileBytes = 1 << 20

// File is a loaded pipeline file.
type File struct {
	// Pipeline has absolute paths and no placeholders, ready to be sent to Temporal.
	Pipeline Pipeline
	// Transforms configures local workers.
	Transforms map[string]Command
	// Dir is the file's folder, which relative paths start from.
	Dir string
	// Unused names the given values that the file has no placeholder for.
	Unused []string

	path, text string
	lines      map[string]int
}

// Load reads a YAML or JSON pipeline file, fills each ${NAME} from values, and resolves relative
// paths from the file's folder. It checks keys and types; starting the job checks the rest.
// Its errors are of type [*Error].
func Load(path string, values map[string]string) (*File, error) {
	return load(path, values, func(*yaml.Node) error { return nil })
}

// LoadTransforms is [Load] for a worker: it reads only the file's transforms block, and requires it.
func LoadTransforms(path string, values map[string]string) (*File, error) {
	return load(path, values, func(root *yaml.Node) error {
		for pair := range slices.Chunk(root.Content, 2) {
			if root.Kind == yaml.MappingNode && pair[0].Value == "transforms" {
				root.Content = pair
				return nil
			}
		}
		return errors.New("the file has no transforms block, as in transforms: {NAME: {command: [python3, model.py]}}")
	})
}

func load(path string, values map[string]string, narrow func(*yaml.Node) error) (*File, error) {
	file := &File{path: path}
	root, err := file.parse()
	if err == nil {
		err = narrow(root)
	}
	if err == nil {
		err = file.decode(root, values)
	}
	if err != nil {
		return nil, file.Locate(err)
	}
	return file, nil
}

// Locate adds the file's name, and the line of the key, to an error about its pipeline.
func (f *File) Locate(err error) error {
	located := Error{Err: err}
	if inner, ok := errors.AsType[*Error](err); ok {
		located = *inner
	}
	located.File = f.path
	// A missing key has no line, so it takes that of the block around it.
	for key := located.Key; located.Line == 0 && key != ""; key = key[:max(0, strings.LastIndexAny(key, ".["))] {
		located.Line = f.lines[key]
	}
	f.explainPasting(&located)
	return &located
}

func (f *File) isJSON() bool { return strings.EqualFold(filepath.Ext(f.path), ".json") }

func (f *File) parse() (*yaml.Node, error) {
	text, err := readText(f.path)
	if err != nil {
		return nil, err
	}
	if f.text = string(text); f.isJSON() {
		return parseJSON(markPlaceholders(text))
	}
	return parseYAML(markPlaceholders(text))
}

func (f *File) decode(root *yaml.Node, values map[string]string) (err error) {
	used := map[string]bool{}
	if err := fillPlaceholders(root, values, used); err != nil {
		return err
	}
	f.Unused = slices.DeleteFunc(slices.Sorted(maps.Keys(values)), func(name string) bool { return used[name] })

	var document struct {
		Name       string             `json:"name"`
		ID         string             `json:"id"`
		Stages     []Stage            `json:"stages"`
		Transforms map[string]Command `json:"transforms"`
	}
	decoder := newDecoder()
	f.lines = decoder.lines
	if err := decoder.decode(root, "", reflect.ValueOf(&document).Elem()); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(document.Transforms)) {
		if err := document.Transforms[name].check("transforms." + name); err != nil {
			return err
		}
	}
	f.Pipeline = Pipeline{Name: document.Name, ID: document.ID, Stages: document.Stages}
	f.Transforms = document.Transforms
	if f.Dir, err = location.Absolute(filepath.Dir(f.path)); err != nil {
		return err
	}
	f.resolvePaths()
	return nil
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the file
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("the file is larger than the limit of %d MiB", maxFileBytes>>20)
	}
	return text, err
}

func (f *File) resolvePaths() {
	resolve := func(uri *string) {
		if *uri != "" && location.Check(*uri) == nil && !location.IsAbs(*uri) {
			*uri = location.Resolve(f.Dir, *uri)
		}
	}
	for i := range f.Pipeline.Stages {
		stage := &f.Pipeline.Stages[i]
		for j := range stage.Read.URI {
			resolve(&stage.Read.URI[j])
		}
		resolve(&stage.Write.URI)
		if stage.Maintain != nil {
			resolve(&stage.Maintain.URI)
		}
		params := &stage.Write.Params
		for j := range params.InitialBases {
			written := params.InitialBases[j].Path
			resolve(&params.InitialBases[j].Path)
			if k := slices.Index(params.TargetBaseNamesOrPaths, written); k >= 0 && !hasBaseNamed(params.InitialBases, written) {
				params.TargetBaseNamesOrPaths[k] = params.InitialBases[j].Path
			}
		}
		for j, nameOrPath := range params.TargetBaseNamesOrPaths {
			if strings.Contains(nameOrPath, "/") && !hasBaseNamed(params.InitialBases, nameOrPath) {
				resolve(&params.TargetBaseNamesOrPaths[j])
			}
		}
	}
}

func hasBaseNamed(bases []Base, name string) bool {
	return slices.ContainsFunc(bases, func(base Base) bool { return base.Name == name })
}
