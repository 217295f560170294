package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/lanceflow/lanceflow/internal/job/definition"
	"github.com/lanceflow/lanceflow/internal/job/models"
	"github.com/lanceflow/lanceflow/pipeline"
	"github.com/lanceflow/lanceflow/transform"
)

// settings are the values of --set.
type settings []string

func (s *settings) register(command *cobra.Command) {
	command.Flags().StringArrayVar((*[]string)(s), "set", nil, "fill ${NAME} in the file, as `NAME=VALUE` (repeatable)")
}

func (s settings) values() (map[string]string, error) {
	values := map[string]string{}
	for _, setting := range s {
		name, value, ok := strings.Cut(setting, "=")
		if !ok || name == "" {
			return nil, usagef("--set takes NAME=VALUE")
		}
		values[name] = value
	}
	return values, nil
}

// loadPipeline reads and checks a pipeline file. A non-empty id replaces the file's.
func loadPipeline(path string, set settings, id string, warnings io.Writer) (*pipeline.File, error) {
	values, err := set.values()
	if err != nil {
		return nil, err
	}
	file, err := pipeline.Load(path, values)
	if err != nil {
		return nil, usageError{err}
	}
	if id != "" {
		file.Pipeline.ID = id
	}
	if _, err := definition.Prepare(file.Pipeline); err != nil {
		return nil, usageError{file.Locate(err)}
	}
	warnUnused(warnings, path, file)
	return file, nil
}

func warnUnused(warnings io.Writer, path string, file *pipeline.File) {
	for _, name := range file.Unused {
		fmt.Fprintf(warnings, "warning: --set %s has no effect, because %s has no ${%[1]s}\n", name, path)
	}
}

// declaredTransforms runs each command from the folder of the file that declares it.
func declaredTransforms(file *pipeline.File) transform.Registry {
	transforms := transform.Registry{}
	for name, declared := range file.Transforms {
		switch {
		case declared.OpenAIEmbeddings != nil:
			transforms[name] = models.Embeddings(*declared.OpenAIEmbeddings)
		case declared.OpenAIChat != nil:
			transforms[name] = models.Chat(*declared.OpenAIChat)
		default:
			transforms[name] = transform.Command(declared.Command, file.Dir)
		}
	}
	return transforms
}
