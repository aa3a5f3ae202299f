package jemallocprof;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/**
 * A label or a frame for the native memory that this thread allocates, under jemalloc-prof's agent.
 * Where the agent is absent, it has no effect.
 *
 * <pre>{@code
 * try (var tenant = HeapProfile.label("tenant", "acme")) {
 *     handle(request);
 * }
 * }</pre>
 *
 * <p>It has none on a virtual thread either: other threads share the native thread under it.
 */
public final class HeapProfile implements AutoCloseable {
    private static final boolean IS_LOADED = load();

    /** The thread whose entry this is, until it is closed; or null if there is no entry. */
    private Thread thread;

    private HeapProfile(String name, byte[] value) {
        Thread current = Thread.currentThread();
        boolean isVirtual = current.getClass().getName().endsWith("VirtualThread");
        if (IS_LOADED && !isVirtual && push(name.getBytes(UTF_8), value)) {
            thread = current;
        }
    }

    /** Sets a label until the result is closed. An inner one with the same key takes its place. */
    public static HeapProfile label(String key, String value) {
        return new HeapProfile(key, value.getBytes(UTF_8));
    }

    /** Puts a frame at the root of this thread's stacks, until the result is closed. */
    public static HeapProfile frame(String name) {
        return new HeapProfile(name, null);
    }

    /** Ends the thread's innermost label or frame, which in a {@code try} block is this one. */
    @Override
    public void close() {
        if (thread != null && thread != Thread.currentThread()) {
            throw new IllegalStateException("close it on the thread that set it: " + thread);
        }
        if (thread != null) {
            thread = null;
            pop();
        }
    }

    /** The agent is loaded already. Loading it again lets the JVM find the methods in it. */
    private static boolean load() {
        Path maps = Path.of("/proc/self/maps");
        if (!Files.exists(maps)) {
            return false;
        }
        try {
            for (String line : new String(Files.readAllBytes(maps), UTF_8).split("\n")) {
                if (line.matches(".*/lib(jeheap|jemalloc_prof)[^/]*\\.so")) {
                    System.load(line.substring(line.indexOf('/')));
                    return true;
                }
            }
        } catch (IOException | UnsatisfiedLinkError error) {
            System.getLogger(HeapProfile.class.getName())
                    .log(System.Logger.Level.WARNING, "heap profiles will have no labels", error);
        }
        return false;
    }

    private static native boolean push(byte[] name, byte[] value);

    private static native void pop();
}
