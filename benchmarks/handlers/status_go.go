// The status writer as a client-go controller: an informer, a work queue and workers.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/workqueue"
)

const workers = 32

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	ctx := context.Background()
	notes, err := os.OpenFile(os.Getenv("BENCH_LOG"), os.O_WRONLY|os.O_APPEND, 0)
	check(err)
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG"))
	check(err)
	config.QPS = -1 // No limit on the client's side, as in controller-runtime.
	resource := schema.GroupVersionResource{Group: "kubeflow.org", Version: "v1", Resource: "tfjobs"}
	jobs := dynamic.NewForConfigOrDie(config).Resource(resource).Namespace(os.Getenv("KUBEREACTOR_NAMESPACES"))

	informer := cache.NewSharedIndexInformer(&cache.ListWatch{
		ListFunc:  func(options metav1.ListOptions) (runtime.Object, error) { return jobs.List(ctx, options) },
		WatchFunc: func(options metav1.ListOptions) (watch.Interface, error) { return jobs.Watch(ctx, options) },
	}, &unstructured.Unstructured{}, 0, nil)
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	enqueue := func(object any) {
		key, err := cache.MetaNamespaceKeyFunc(object)
		check(err)
		queue.Add(key)
	}
	_, err = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    enqueue,
		UpdateFunc: func(_, object any) { enqueue(object) },
	})
	check(err)

	reconcile := func(key string) error {
		object, exists, err := informer.GetStore().GetByKey(key)
		if !exists {
			return err
		}
		job := object.(*unstructured.Unstructured)
		edit, _, _ := unstructured.NestedInt64(job.Object, "spec", "edit")
		if observed, found, _ := unstructured.NestedInt64(job.Object, "status", "observedEdit"); found && observed == edit {
			return nil
		}
		fmt.Fprintf(notes, "%s %d %f\n", job.GetName(), edit, float64(time.Now().UnixMicro())/1e6)
		patch := fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"status":{"observedEdit":%d}}`, job.GetResourceVersion(), edit)
		_, err = jobs.Patch(ctx, job.GetName(), types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
		return err
	}
	for n := 0; n < workers; n++ {
		go func() {
			for {
				key, _ := queue.Get()
				if err := reconcile(key); err != nil {
					queue.AddRateLimited(key)
				} else {
					queue.Forget(key)
				}
				queue.Done(key)
			}
		}()
	}
	informer.Run(ctx.Done())
}
