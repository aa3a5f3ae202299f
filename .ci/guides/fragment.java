import java.nio.ByteBuffer;
import jemallocprof.HeapProfile;

/** What the guides' fragments of Java take for granted. */
class Fragment {
    static ByteBuffer kept;

    static void handle(String request) {
        kept = ByteBuffer.allocateDirect(32 << 20);
    }

    public static void main(String[] arguments) {
        String request = "GET /cart";
        // BLOCK
    }
}
