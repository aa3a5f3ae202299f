import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.util.ArrayDeque;

/** Threads that allocate inside and outside the Java heap. Each counts its rounds in the file. */
public class Busy {
    static ByteBuffer keepOrders() {
        return ByteBuffer.allocateDirect(100_000);
    }

    static void work(String path, int index) {
        ArrayDeque<ByteBuffer> kept = new ArrayDeque<>();
        try (RandomAccessFile counts = new RandomAccessFile(path, "rw")) {
            for (long done = 1; ; done++) {
                kept.add(keepOrders().putLong(0, done).put(8, new byte[50_000]));
                if (done > 100 && kept.remove().getLong(0) != done - 100) throw new IllegalStateException();
                Thread.sleep(5);
                counts.seek(8L * index);
                counts.writeLong(Long.reverseBytes(done));
            }
        } catch (Exception error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    public static void main(String[] arguments) {
        new Thread(() -> work(arguments[0], 2)).start();
        work(arguments[0], 1);
    }
}
