package shop;

import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.Deflater;
import jemallocprof.HeapProfile;

/** Native memory of known make-up. Each line that is marked `holds` keeps 16 MiB. */
public final class Known {
    private static final int SIZE = 16 << 20;
    private static final List<Object> KEPT = new ArrayList<>();

    private Known() {}

    private static native void holdNatively(int size);

    private static native void callBack();

    private static void interpreted() {
        KEPT.add(ByteBuffer.allocateDirect(SIZE)); // holds shop.Known.interpreted
    }

    private static ByteBuffer inlined(int size) {
        return ByteBuffer.allocateDirect(size); // holds shop.Known.inlined
    }

    private static ByteBuffer compiled(int size) {
        return inlined(size);
    }

    private static void calledBack() {
        holdNatively(SIZE);
    }

    private static void compress() {
        // Each has four blocks of 64 KiB, and a small one.
        for (int i = 0; i < 63; i++) {
            KEPT.add(new Deflater()); // holds shop.Known.compress
        }
    }

    @SuppressWarnings("try")
    private static void labelled() {
        try (var request = HeapProfile.frame("GET /cart");
                var tenant = HeapProfile.label("tenant", "glöbex")) {
            KEPT.add(ByteBuffer.allocateDirect(SIZE)); // holds shop.Known.labelled
        }
    }

    /** Run it with -Xbatch, so that what is hot has been compiled when the loop ends. */
    public static void main(String[] arguments) throws InterruptedException {
        System.load(Path.of("native.so").toAbsolutePath().toString());
        labelled();
        interpreted();
        for (int i = 0; i < 20_000; i++) {
            compiled(1);
        }
        KEPT.add(compiled(SIZE));
        callBack();
        Thread thread = new Thread(() -> compress());
        thread.start();
        thread.join();
        Runtime.getRuntime().halt(0);
    }
}
