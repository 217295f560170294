package storage

import (
	"context"
	"crypto/md5"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lanceflow/lanceflow/internal/foundation/failure"
)

// customerEncryption is official Lance's name for encryption with a key that each request brings.
const customerEncryption = "sse-c"

// s3Header is sent with some operations, or with all for nil.
type s3Header struct {
	name, value string
	operations  []string
}

// s3Headers are those that settings add to requests, including the ones that gocloud makes.
type s3Headers []s3Header

func s3HeadersOf(s settings) (headers s3Headers, _ error) {
	if s.enabled(s3RequestPayer) || strings.EqualFold(s.get(s3RequestPayer), "requester") {
		headers = append(headers, s3Header{"X-Amz-Request-Payer", "requester", nil})
	}
	creating := []string{"PutObject", "CreateMultipartUpload", "CopyObject"}
	if s.get(s3BucketKey) != "" {
		headers = append(headers, s3Header{"X-Amz-Server-Side-Encryption-Bucket-Key-Enabled", strconv.FormatBool(s.enabled(s3BucketKey)), creating})
	}
	if s.get(s3Encryption) != customerEncryption {
		return headers, nil
	}
	key, err := base64.StdEncoding.DecodeString(s.get(s3CustomerKey))
	if err != nil || len(key) != 32 {
		return nil, failure.Invalid.Errorf("%s=%s needs a key of 32 bytes in %s", s3Encryption[0], customerEncryption, s3CustomerKey[0])
	}
	sum := md5.Sum(key)
	for prefix, operations := range map[string][]string{
		"X-Amz-":             append(creating, "GetObject", "HeadObject", "UploadPart", "UploadPartCopy", "CompleteMultipartUpload"),
		"X-Amz-Copy-Source-": {"CopyObject", "UploadPartCopy"},
	} {
		prefix += "Server-Side-Encryption-Customer-"
		headers = append(headers, s3Header{prefix + "Algorithm", "AES256", operations}, s3Header{prefix + "Key", s.get(s3CustomerKey), operations},
			s3Header{prefix + "Key-Md5", base64.StdEncoding.EncodeToString(sum[:]), operations})
	}
	return headers, nil
}

func (h s3Headers) register(stack *middleware.Stack) error {
	add := func(ctx context.Context, in middleware.BuildInput, next middleware.BuildHandler) (middleware.BuildOutput, middleware.Metadata, error) {
		for _, header := range h {
			request, ok := in.Request.(*smithyhttp.Request)
			if ok && (header.operations == nil || slices.Contains(header.operations, middleware.GetOperationName(ctx))) {
				request.Header.Set(header.name, header.value)
			}
		}
		return next.HandleBuild(ctx, in)
	}
	return stack.Build.Add(middleware.BuildMiddlewareFunc("SettingsHeaders", add), middleware.After)
}
